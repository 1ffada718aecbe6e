"""The same trees, told that a higher body mass index or blood pressure never helps."""

from patients import train_progression, train_rows
from sklearn.ensemble import HistGradientBoostingRegressor

model = HistGradientBoostingRegressor(monotonic_cst={"bmi": 1, "bp": 1}, random_state=0)
model.fit(train_rows, train_progression)
