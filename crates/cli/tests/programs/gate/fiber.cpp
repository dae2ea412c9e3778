// Allocates 1,000 bytes in `set_up`, and 100,000 on a fiber.
#include <boost/context/fiber.hpp>
#include <cstdlib>

void set_up() { free(malloc(1000)); }
void on_fiber() { free(malloc(100000)); }

int main() {
    set_up();
    boost::context::fiber([](boost::context::fiber &&caller) {
        on_fiber();
        return std::move(caller);
    }).resume();
}
