"""What each command reports, as data and as text."""
