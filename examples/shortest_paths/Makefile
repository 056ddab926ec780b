STRIP ?= 64
DISTANCE ?= int
CFLAGS ?= -O3

paths: paths.c
	$(CC) $(CFLAGS) -DSTRIP=$(STRIP) -DDISTANCE=$(DISTANCE) -o $@ $<
