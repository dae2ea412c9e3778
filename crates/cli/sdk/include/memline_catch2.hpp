// Assertions on memory for Catch2 3, and a region for each test. <memline_assert.h> has the limits.
//
//     CHECK_MEMORY(memline_no_allocations(), solve(grid));
//     REQUIRE_MEMORY(memline_peak_at_most(1 << 20), { Grid grid(64); solve(grid); });
//
// In one source file, outside any function:
//
//     MEMLINE_CATCH2_REGIONS();
#ifndef MEMLINE_CATCH2_HPP
#define MEMLINE_CATCH2_HPP

#include <catch2/catch_test_case_info.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>

#include "memline_assert.h"

#define MEMLINE_CATCH2_(fail, limit, ...)                                         \
    do {                                                                          \
        const ::memline::Measured memline_measured_(limit, [&] { __VA_ARGS__; }); \
        if (memline_measured_)                                                    \
            SUCCEED("memline: " << memline_measured_.message());                  \
        else                                                                      \
            fail("memline: " << memline_measured_.message());                     \
    } while (false)

#define CHECK_MEMORY(limit, ...) MEMLINE_CATCH2_(FAIL_CHECK, limit, __VA_ARGS__)
#define REQUIRE_MEMORY(limit, ...) MEMLINE_CATCH2_(FAIL, limit, __VA_ARGS__)

namespace memline {

// Gives each test case a region with its name. Each run of the case, for a section or a generator, is one pass.
class Catch2Regions : public Catch::EventListenerBase {
public:
    using Catch::EventListenerBase::EventListenerBase;

    void testCasePartialStarting(const Catch::TestCaseInfo &test, uint64_t) override {
        memline_region_begin(test.name.c_str());
    }
    void testCasePartialEnded(const Catch::TestCaseStats &stats, uint64_t) override {
        memline_region_end(stats.testInfo->name.c_str());
    }
};

}  // namespace memline

#define MEMLINE_CATCH2_REGIONS() static const Catch::ListenerRegistrar<::memline::Catch2Regions> memline_regions_("memline")

#endif
