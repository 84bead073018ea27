"""Filbert: HMC and NUTS on fused Vulkan and CPU kernels, with ArviZ-ready traces.

`__init__.pyi` lists the public names. Each loads when it is first used, so importing Filbert is quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
