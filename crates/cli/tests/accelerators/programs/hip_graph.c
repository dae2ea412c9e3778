/* Launches a graph that allocates, by the name that -fgpu-default-stream=per-thread gives the call. */
int hipGraphAddMemAllocNode(void **node, void *graph, void *after, unsigned long count, void *parameters);
int hipGraphLaunch_spt(void *graph, void *stream);

int main(void) {
    void *node;
    return hipGraphAddMemAllocNode(&node, 0, 0, 0, 0) || hipGraphLaunch_spt(0, 0);
}
