"""The model of an ordinary table, whose rows are independent."""
