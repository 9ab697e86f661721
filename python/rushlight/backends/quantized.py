"""Programs choose among PyTorch's int8 libraries here. Every name means Rushlight's own kernels."""

engine = "x86"
supported_engines = ["qnnpack", "onednn", "x86", "fbgemm"]
