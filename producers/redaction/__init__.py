"""Takes credentials, and what the user's rules name, out of events before they are stored."""
