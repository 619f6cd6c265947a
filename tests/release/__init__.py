"""What releases promise: programs keep working, and stores keep opening."""
