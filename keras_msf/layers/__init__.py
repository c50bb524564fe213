"""The papers' building blocks as Keras layers. All are channels-last and use `keras.ops` only."""

from keras_msf.layers.clfmf import CLFMF
from keras_msf.layers.contourlet import NSCT, InverseNSCT, NSCTPooling
from keras_msf.layers.convolution import AsymmetricConv, ConvBlock
from keras_msf.layers.decoders import LearnedUpsampling, LightweightDecoder, MSFDecoder
from keras_msf.layers.drm import DRM
from keras_msf.layers.fusion import AddFusion, SEFusion, WaveletFusion
from keras_msf.layers.geometry import DepthDropout, DepthGeometry
from keras_msf.layers.pyramid import ASPP, MPM
from keras_msf.layers.transformer import PatchEmbedding, TokenDropout, TokenGrid, TransformerBlock
from keras_msf.layers.unpooling import MaxUnpooling
from keras_msf.layers.upsampling import GuidedUpsampling
from keras_msf.layers.wavelet import DWT, IWT, DWTBlock

__all__ = [
    "ASPP",
    "CLFMF",
    "DRM",
    "DWT",
    "IWT",
    "MPM",
    "NSCT",
    "AddFusion",
    "AsymmetricConv",
    "ConvBlock",
    "DWTBlock",
    "DepthDropout",
    "DepthGeometry",
    "GuidedUpsampling",
    "InverseNSCT",
    "LearnedUpsampling",
    "LightweightDecoder",
    "MSFDecoder",
    "MaxUnpooling",
    "NSCTPooling",
    "PatchEmbedding",
    "SEFusion",
    "TokenDropout",
    "TokenGrid",
    "TransformerBlock",
    "WaveletFusion",
]
