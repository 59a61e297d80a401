"""What recording costs an agent."""
