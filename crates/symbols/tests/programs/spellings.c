/* Symbols as other compilers spell them, and C names that only resemble those. */
void mark(int site);

#define SPELLED(site, symbol)            \
    void site_##site(void) asm(symbol);  \
    void site_##site(void) { mark(site); }

SPELLED(1, "mesh_mp_refine_")
SPELLED(2, "trailing_")
SPELLED(3, "_Znot_mangled")
SPELLED(4, "_ZN2ns4workEi.llvm.8812734")
SPELLED(5, "work.isra.0.part.1.cold")
SPELLED(6, "f")

int main(void) {
    site_1(), site_2(), site_3(), site_4(), site_5(), site_6();
    return 0;
}
