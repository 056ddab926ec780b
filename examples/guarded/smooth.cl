// The mean of each value and the WIDTH - 1 after it. x has WIDTH - 1 more values than y.
#define WIDTH 16

__kernel void smooth(__global float *y, __global const float *x, int n) {
    int i = get_global_id(0);
    if (i >= n) return;
    float sum = 0;
    for (int k = 0; k < WIDTH; k++) sum += x[i + k];
    y[i] = sum / WIDTH;
}
