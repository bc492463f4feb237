from tfrecipes.builtin.codecs.opencv import OpenCV
from tfrecipes.builtin.codecs.pil import Pil
from tfrecipes.builtin.codecs.tf import TensorFlow
from tfrecipes.contracts.registry import Registry


def register(registry: Registry) -> None:
    registry.add_codec("pil", Pil)
    registry.add_codec("opencv", OpenCV)
    registry.add_codec("tf", TensorFlow)
