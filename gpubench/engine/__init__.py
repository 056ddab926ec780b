"""Jobs: planning, worker supervision and the journal."""
