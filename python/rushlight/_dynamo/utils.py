"""What libraries ask before they choose code that is only fast when compiled."""


def is_compile_supported(device_type: object) -> bool:
    return False
