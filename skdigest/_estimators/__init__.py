"""The bases that estimators of several families are put together from."""
