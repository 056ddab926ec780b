// Heat spreading over a square plate, by explicit steps, and then the heat that is left.
//
//     ./heat SIDE STEPS
//
// The plate's edges wrap around, so no heat is lost: the total stays what it was at the start,
// which checks the result. ROWS, a macro, is the height of a block of threads.
#include <cstdio>
#include <cstdlib>
#include <utility>

constexpr int COLUMNS = 32;

__global__ void fill(float *plate, int side) {
    int x = blockIdx.x * COLUMNS + threadIdx.x, y = blockIdx.y * ROWS + threadIdx.y;
    if (x < side && y < side) plate[y * side + x] = (x + y) % 2;
}

__global__ void spread(float *next, const float *plate, int side) {
    int x = blockIdx.x * COLUMNS + threadIdx.x, y = blockIdx.y * ROWS + threadIdx.y;
    if (x >= side || y >= side) return;
    int left = x ? x - 1 : side - 1, right = x + 1 < side ? x + 1 : 0;
    int up = y ? y - 1 : side - 1, down = y + 1 < side ? y + 1 : 0;
    float around = plate[y * side + left] + plate[y * side + right] + plate[up * side + x] +
                   plate[down * side + x];
    next[y * side + x] = 0.2f * (around + plate[y * side + x]);
}

__global__ void total(double *sum, const float *plate, int side) {
    int x = blockIdx.x * COLUMNS + threadIdx.x;
    if (x >= side) return;
    double column = 0;
    for (int y = 0; y < side; y++) column += plate[y * side + x];
    atomicAdd(sum, column);
}

static void check(cudaError_t code) {
    if (code == cudaSuccess) return;
    fprintf(stderr, "%s\n", cudaGetErrorString(code));
    exit(1);
}

int main(int argc, char **argv) {
    int side = argc == 3 ? atoi(argv[1]) : 0, steps = argc == 3 ? atoi(argv[2]) : 0;
    if (side < 1 || side > 32768 || steps < 1) {
        fprintf(stderr, "usage: heat SIDE STEPS\n");
        return 2;
    }
    float *plate, *next, milliseconds;
    double *sum, heat;
    cudaEvent_t start, stop;
    check(cudaMalloc(&plate, sizeof(float) * side * side));
    check(cudaMalloc(&next, sizeof(float) * side * side));
    check(cudaMalloc(&sum, sizeof(double)));
    check(cudaMemset(sum, 0, sizeof(double)));
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&stop));
    dim3 block(COLUMNS, ROWS), grid((side + COLUMNS - 1) / COLUMNS, (side + ROWS - 1) / ROWS);

    fill<<<grid, block>>>(next, side);
    spread<<<grid, block>>>(plate, next, side);  // loads the kernel before it is timed
    check(cudaEventRecord(start));
    for (int step = 0; step < steps; step++) {
        spread<<<grid, block>>>(next, plate, side);
        std::swap(plate, next);
    }
    check(cudaEventRecord(stop));
    total<<<grid.x, COLUMNS>>>(sum, plate, side);
    check(cudaGetLastError());
    check(cudaMemcpy(&heat, sum, sizeof heat, cudaMemcpyDeviceToHost));
    check(cudaEventElapsedTime(&milliseconds, start, stop));
    printf("heat: %.3f\ntime: %.6f ms\n", heat, milliseconds);
}
