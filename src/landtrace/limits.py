"""The largest inputs that landtrace takes. Each is above real use; more is refused at once."""

# Pixels in one file, or in all the sheets of a folder: a country of 600,000 km2 at 0.25 m.
MAX_PIXELS = 10**13

# Bands in one file. Hyperspectral sensors have a few hundred.
MAX_BANDS = 512

# Raster files in one folder.
MAX_SHEETS = 50_000

# Bytes that must be decoded at once to get one pixel: a tile or a strip, with all its bands.
MAX_BLOCK_BYTES = 512 * 2**20

# Classes in one set of labels. The 256th value of a byte marks unlabelled ground.
MAX_CLASSES = 255

# Label polygons on the imagery, and their bytes as WKB. They are held in memory.
MAX_LABEL_POLYGONS = 2_000_000
MAX_LABEL_BYTES = 300 * 2**20

# The layers in a zip, which are unpacked into the temporary folder.
MAX_UNZIPPED_BYTES = 20 * 2**30

# How many times coarser than a model's resolution imagery may be.
MAX_ENLARGEMENT = 4

# The finest imagery, in metres. Less is a sign of degrees taken for metres.
MIN_PIXEL_SIZE_M = 0.001

# The coarsest DSM, in metres, whose ground is estimated: that of the global 1-arcsecond models.
MAX_DSM_PIXEL_M = 35

# Pixels that `evaluate` draws two vector layers with, at a `--pixel-size` that the user gives.
MAX_DRAWN_PIXELS = 10**11
