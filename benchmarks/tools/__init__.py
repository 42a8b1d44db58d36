"""How each tool is told to do a job."""
