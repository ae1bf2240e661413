#include "unit.h"
#include "wire/gpu_id.h"

TEST(nvmls_spellings_are_read)
{
    static const char *const texts[] = {"GPU-00112233-4455-6677-8899-aabbccddeeff",
                                        "MIG-00112233-4455-6677-8899-AABBCCDDEEFF"};
    struct gpu_id expected, id = {0};
    for (size_t i = 0; i < sizeof expected.bytes; i++)
        expected.bytes[i] = (uint8_t)(0x11 * i);
    for (size_t i = 0; i < COUNT(texts); i++) {
        assert_true(gpu_id_parse(texts[i], &id));
        assert_true(gpu_id_equal(&id, &expected));
        id.bytes[15] ^= 1;
        assert_false(gpu_id_equal(&id, &expected));
    }
}

TEST(anything_else_is_refused_and_changes_nothing)
{
    static const char *const wrong[] = {"",
                                        "GPU-",
                                        "00112233-4455-6677-8899-aabbccddeeff",
                                        "GPU-00112233-4455-6677-8899-aabbccddeef",
                                        "GPU-00112233-4455-6677-8899-aabbccddeeff0",
                                        "GPU-00112233-4455-6677-8899-aabbccddeefg",
                                        "GPU-00112233-4455-6677-8899-aabbccddeef ",
                                        "MIG-GPU-00112233-4455-6677-8899-aabbccddeeff/1/0"};
    for (size_t i = 0; i < COUNT(wrong); i++) {
        struct gpu_id id = {{7}};
        assert_false(gpu_id_parse(wrong[i], &id));
        assert_true(gpu_id_equal(&id, &(struct gpu_id){{7}}));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nvmls_spellings_are_read),
        cmocka_unit_test(anything_else_is_refused_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
