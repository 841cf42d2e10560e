
# version 30001

data_coordinate_files

loop_
_rlnMicrographName #1
_rlnMicrographCoordinates #2
mics/m0.mrc work/m0_autopick.star
mics/m2.mrc work/m2_autopick.star
