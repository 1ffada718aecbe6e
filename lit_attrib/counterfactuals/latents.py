"""The eleven numbers that decide an image."""

CHARACTER = slice(0, 3)  # an embedding; it causes the label
FONT = slice(3, 6)  # an embedding; it is only correlated with the label
STYLE = slice(6, 11)  # colour, scale, x and y shift, rotation; they are independent of the label
DIMENSIONS = 11
