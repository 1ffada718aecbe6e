"""Stacked fits: many copies of a user's module trained in one Trainer fit."""
