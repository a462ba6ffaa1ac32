# A table that lists image paths, relative to itself. Its other columns can slice the report.
#   ictool calibrate files/colours.pt --data image_table.yaml --by camera
test: files/images.csv
classes: [red, green, blue]
table: {target: colour, features: [path]}
images: {resize: [8, 8], mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25]}
