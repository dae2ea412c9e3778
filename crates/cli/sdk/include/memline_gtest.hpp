// Assertions on memory for GoogleTest, and a region for each test. <memline_assert.h> has the limits.
//
//     EXPECT_MEMORY(memline_no_allocations(), solve(grid));
//     ASSERT_MEMORY(memline_peak_at_most(1 << 20), { Grid grid(64); solve(grid); });
//
// In one source file, outside any function:
//
//     MEMLINE_GTEST_REGIONS();
#ifndef MEMLINE_GTEST_HPP
#define MEMLINE_GTEST_HPP

#include <gtest/gtest.h>

#include <string>

#include "memline_assert.h"

// The `switch` keeps an `else` of the test's from binding to this `if`.
#define MEMLINE_GTEST_(fail, limit, ...)                                               \
    switch (0)                                                                         \
    case 0:                                                                            \
    default:                                                                           \
        if (const ::memline::Measured memline_measured_{limit, [&] { __VA_ARGS__; }})  \
            ;                                                                          \
        else                                                                           \
            fail() << "memline: " << memline_measured_.message() << "\n"

#define EXPECT_MEMORY(limit, ...) MEMLINE_GTEST_(ADD_FAILURE, limit, __VA_ARGS__)
#define ASSERT_MEMORY(limit, ...) MEMLINE_GTEST_(GTEST_FAIL, limit, __VA_ARGS__)

namespace memline {

// Gives each test, with its fixture, a region that is called `Suite.Test`.
class GTestRegions : public ::testing::EmptyTestEventListener {
    void OnTestStart(const ::testing::TestInfo &test) override {
        label_ = std::string(test.test_suite_name()) + "." + test.name();
        memline_region_begin(label_.c_str());
    }
    void OnTestEnd(const ::testing::TestInfo &) override { memline_region_end(label_.c_str()); }

    std::string label_;
};

}  // namespace memline

#define MEMLINE_GTEST_REGIONS()                                \
    __attribute__((unused)) static const bool memline_regions_ = \
        (::testing::UnitTest::GetInstance()->listeners().Append(new ::memline::GTestRegions), true)

#endif
