"""Feature transforms, in which distances between canonical rows are meaningful, and the meta-feature prior."""
