from tfrecipes.builtin.metrics.pixels import Psnr, Ssim
from tfrecipes.contracts.registry import Registry


def register(registry: Registry) -> None:
    registry.add_metric("ssim", Ssim)
    registry.add_metric("psnr", Psnr)
