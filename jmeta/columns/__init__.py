"""The column matcher behind the `reorder` space. This module imports nothing, so that prediction stays light."""
