"""What must outlast a restart: grants, tokens, tasks and audit records."""
