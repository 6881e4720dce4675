"""The event engine: reservations and queues."""
