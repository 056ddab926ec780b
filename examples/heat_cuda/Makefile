ROWS ?= 8
ARCH ?= native

heat: heat.cu
	nvcc -O3 -arch=$(ARCH) -DROWS=$(ROWS) -o $@ $<
