"""Users' inputs for the applications: arrays, and files in each field's format."""
