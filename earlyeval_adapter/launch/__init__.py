"""Running a user's command, unedited, with early stopping; and giving its runs their outcomes."""
