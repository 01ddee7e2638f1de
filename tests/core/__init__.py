"""What does not depend on a host."""
