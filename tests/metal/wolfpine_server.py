"""Starts the rig's Wolfpine with a mode that release 2.2 lacks: packing the top 16 bits of 32-bit DST."""

import os
import runpy

from framework.pe.tensix.backends.packer import DataFormat, PackerUnit

convert = PackerUnit.formatConversion


def convert_or_cut(self, state, source, target, datum, is_32_bit=False):
    if is_32_bit and source == target == DataFormat.UINT16:
        return datum >> 16
    return convert(self, state, source, target, datum, is_32_bit)


PackerUnit.formatConversion = convert_or_cut
runpy.run_path(os.environ["TKC_RIG_OWN_SERVER"], run_name="__main__")
