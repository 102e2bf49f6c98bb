"""Exports of a fitted model: JSON, SQL, interpret and an HTML report."""
