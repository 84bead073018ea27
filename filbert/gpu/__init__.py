"""The Vulkan runtime. Only `registry` can be imported where no Vulkan loader is installed."""
