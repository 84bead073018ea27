"""Reports: single pages of HTML, with their plots inside."""
