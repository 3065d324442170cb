"""Commands for trying draftd on one's own work before deploying it."""
