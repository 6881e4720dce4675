"""The slot engine: packing by profiles of use, with overbooking."""
