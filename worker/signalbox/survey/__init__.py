"""`signalbox survey`: it asks every model a team's real prompts, has the answers graded, and writes them as history.

From the top down:

    conducting          the whole, from the prompts to the history file
    telling, estimate   what it says before and after, and what it is likely to cost
    run                 each prompt's calls and grades
    calling             one call: paid for, paced, tried again if that is free, and written down
    limits, pacing      the cap in dollars, rate limits, and the reasons to stop
    orders              which models may be asked a prompt, what each is sent, and the most that it can cost
    results, journal    the history file, and the record from which it is written
    prompts, bodies     the input file, and the requests in it
"""
