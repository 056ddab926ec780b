"""Search strategies. They see numbers, never devices."""
