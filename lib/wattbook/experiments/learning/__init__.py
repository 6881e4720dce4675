"""An environment in which agents learn to keep servers awake and to hold work. Only `environment` needs Gymnasium."""
