"""Boosted trees that are free to learn any shape."""

from patients import train_progression, train_rows
from sklearn.ensemble import HistGradientBoostingRegressor

model = HistGradientBoostingRegressor(random_state=0).fit(train_rows, train_progression)
