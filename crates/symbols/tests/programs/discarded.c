/* A function that nothing calls. Once it is discarded its DWARF starts at address zero, and it is long
   enough to lie over the code that was kept. */
void discarded(void) {
    __asm__ volatile(".skip 262144");
}
