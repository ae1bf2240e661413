#include "cli/screen.h"

#include "render/text.h"

#define NCURSES_NOMACROS
#include <curses.h>
#include <dlfcn.h>
#include <errno.h>

#define CURSES_FUNCTIONS(X) \
    X(newterm)              \
    X(newwin)               \
    X(endwin)               \
    X(cbreak)               \
    X(noecho)               \
    X(curs_set)             \
    X(keypad)               \
    X(nodelay)              \
    X(start_color)          \
    X(use_default_colors)   \
    X(init_pair)            \
    X(getmaxx)              \
    X(getmaxy)              \
    X(wgetch)               \
    X(wattrset)             \
    X(mvwhline)             \
    X(mvwaddnstr)           \
    X(werase)               \
    X(wrefresh)

#define AS_POINTER(name) __typeof__(name) *(name);
static struct {
    CURSES_FUNCTIONS(AS_POINTER)
} curses;

#define PAIR(tone) NCURSES_BITS(tone, 0)
#define CONTROL(letter) ((letter) & 0x1f)

static WINDOW *window;
static size_t scrolled; /* lines above the first that is shown */

static int curses_load(struct error *err)
{
    void *library = dlopen("libncursesw.so.6", RTLD_NOW);
    if (!library)
        return error_set(err, ENOENT, "this needs ncurses: install libncursesw6, or use 'gpudoze ps' (%s)", dlerror());
#define BIND(name) curses.name = (__typeof__(curses.name))dlsym(library, #name);
    CURSES_FUNCTIONS(BIND)
#undef BIND
    return 0;
}

int screen_open(struct error *err)
{
    if (curses_load(err) < 0)
        return -1;
    /* A terminal that is newer than this machine's database, as over ssh, understands xterm's codes. */
    if (!curses.newterm(NULL, stdout, stdin) && !curses.newterm("xterm", stdout, stdin))
        return error_set(err, ENOTSUP, "this terminal is unknown: set TERM, or install ncurses-base");
    window = curses.newwin(0, 0, 0, 0);
    if (!window) {
        curses.endwin();
        return error_set(err, ENOMEM, "this terminal is too large to draw on");
    }
    curses.cbreak();
    curses.noecho();
    curses.curs_set(0);
    curses.keypad(window, true);
    curses.nodelay(window, true);
    const char *no_color = getenv("NO_COLOR");
    if (!(no_color && *no_color) && curses.start_color() == OK && curses.use_default_colors() == OK) {
        curses.init_pair(TONE_WAITING, COLOR_YELLOW, -1);
        curses.init_pair(TONE_BAD, COLOR_RED, -1);
    }
    return 0;
}

void screen_close(void)
{
    curses.endwin();
}

size_t screen_width(void)
{
    return (size_t)curses.getmaxx(window);
}

/* Between the title and the last line. */
static size_t body_height(void)
{
    return greater(excess((size_t)curses.getmaxy(window), 2), 1);
}

bool screen_take_keys(void)
{
    for (int key; (key = curses.wgetch(window)) != ERR;) {
        if (key == 'q' || key == 'Q' || key == CONTROL('D'))
            return false;
        if (key == KEY_DOWN || key == 'j' || key == KEY_NPAGE || key == ' ')
            scrolled += key == KEY_DOWN || key == 'j' ? 1 : body_height();
        else if (key == KEY_UP || key == 'k' || key == KEY_PPAGE || key == 'b')
            scrolled = excess(scrolled, key == KEY_UP || key == 'k' ? 1 : body_height());
        else if (key == KEY_HOME || key == 'g' || key == KEY_END || key == 'G')
            scrolled = key == KEY_HOME || key == 'g' ? 0 : INT32_MAX;
    }
    return true;
}

static void draw_line(size_t row, enum tone tone, chtype emphasis, struct span text)
{
    static const chtype looks[TONE_COUNT] = {[TONE_ASLEEP] = A_DIM,
                                             [TONE_WAITING] = PAIR(TONE_WAITING),
                                             [TONE_BAD] = PAIR(TONE_BAD),
                                             [TONE_HEADING] = A_REVERSE};
    text = text_fit(text, screen_width());
    curses.wattrset(window, (int)(looks[tone] | emphasis));
    curses.mvwhline(window, (int)row, 0, ' ' | looks[tone], (int)screen_width());
    curses.mvwaddnstr(window, (int)row, 0, text.bytes, (int)text.size);
}

void screen_show(const char *title, enum tone title_tone, const struct terminal *terminal)
{
    size_t count = 0, height = body_height();
    for (size_t i = 0; i < terminal->lines.size; i++)
        count += !terminal->lines.bytes[i];
    scrolled = lesser(scrolled, excess(count, height));
    curses.werase(window);
    draw_line(0, title_tone, A_BOLD, span_of(title));
    struct span rest = buffer_span(&terminal->lines);
    for (size_t i = 0; rest.size && i < scrolled + height; i++) {
        enum tone tone;
        struct span line = terminal_take_line(&rest, &tone);
        if (i >= scrolled)
            draw_line(1 + i - scrolled, tone, 0, line);
    }
    char hint[128] = "q quits";
    if (count > height)
        snprintf(hint, sizeof hint, "%zu-%zu of %zu lines; arrows, PgUp and PgDn scroll; q quits", scrolled + 1,
                 scrolled + height, count);
    draw_line(1 + height, TONE_ASLEEP, 0, span_of(hint));
    curses.wrefresh(window);
}
