"""What jobs cost one another."""
