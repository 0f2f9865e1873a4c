"""`explain`: each column's contribution to each prediction, as an interventional Shapley value."""
