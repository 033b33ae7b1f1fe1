"""Find the few images that many are made of: python examples/eigen_images.py [images.npy]

The file holds an array of shape (count, height, width). Without one, digits are drawn in the fonts
that come with matplotlib. It needs matplotlib, and writes eigen_images.png.
"""

import sys
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import pyplot
from PIL import Image, ImageDraw, ImageFont

from fastml import plot
from fastml.decomposition import PCA
from fastml.metrics import r2_score
from fastml.model_selection import train_test_split


def draw_digits(count):
    rng, folder = np.random.default_rng(0), Path(matplotlib.get_data_path(), "fonts", "ttf")
    files = [file for file in sorted(folder.glob("DejaVu*.ttf")) if "Display" not in file.name]
    fonts = [ImageFont.truetype(file, size) for file in files for size in (22, 26)]
    for digit in rng.integers(10, size=count):
        image, font = Image.new("L", (28, 28)), fonts[rng.integers(len(fonts))]
        ImageDraw.Draw(image).text(tuple(rng.normal(14, 0.7, 2)), str(digit), 255, font, "mm")
        yield np.asarray(image.rotate(rng.normal(0, 8), Image.Resampling.BILINEAR))


images = np.load(sys.argv[1]) if len(sys.argv) > 1 else np.array(list(draw_digits(2000)))
train, test = train_test_split(images.reshape(len(images), -1), random_state=0)
model = PCA(0.9).fit(train)
rebuilt = model.inverse_transform(model.transform(test))
kept = r2_score(test, rebuilt, multioutput="variance_weighted")
print(f"{model.n_components_} of {test.shape[1]} numbers keep {kept:.0%} of new images' variance")

figure, axes = pyplot.subplots(1, 4, figsize=(18, 5), layout="constrained")
plot.scree(model, ax=axes[0])
plot.components(model, images.shape[1:], ax=axes[1]).set_title("eigen-images")
plot.components(test, images.shape[1:], ax=axes[2]).set_title("new images")
plot.components(rebuilt.clip(0), images.shape[1:], ax=axes[3]).set_title("rebuilt")
figure.savefig("eigen_images.png")
