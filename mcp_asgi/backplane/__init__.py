"""What workers share: short logs and small records, all of which expire."""
