"""Results as text for people and other tools. `catalogue` lists the formats."""
