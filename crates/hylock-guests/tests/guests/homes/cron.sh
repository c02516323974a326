# The recipe for a cron job, on the NFS of files.sh. The lab has its files, taken from the manual.
say 'the cron recipe'
mkdir /shared
on a && version=3,nolock export=/run/local || version=4.2 export=/
mount -t nfs -o vers=$version 192.0.2.1:$export /shared
on a || hylock format /shared/jobs.locks "${small_space[@]}"
install once /usr/local/bin/once
meet cron-ready

# job RECORD [STATUS]: notes where it runs, and lasts until RECORD-over is announced.
install <(echo '#!/bin/bash'; declare -p LAB host; declare -f await eventually fail say
    echo 'echo $host >>$LAB/$1; await $1-over; exit ${2:-0}') /run/bin/job
is_waiting() { [[ $(hylock status /shared/jobs.locks backup) =~ waiting\ +exclusive\ +b ]]; }

# race RECORD STATUS CONDITION: b starts the job while a's runs, which ends once b meets the condition.
race() {
    if on a; then
        exits $2 once backup $1 job $1 $2
    else
        eventually test -s $1
        once backup $1 job $1 &
        eventually $3
        announce $1-over
        wait $!
    fi
    meet $1-done
}
race together 0 is_waiting
race failing 3 is_waiting

say 'cron fires on a, and the job is over before it fires on b'
printf '#!/bin/sh\necho %s >>%s/by-cron\n' $host $LAB >/usr/local/bin/backup
printf '#!/bin/sh\n/run/bin/hylock "$@"; echo $? >%s/events/cron-ended.%s\n' $LAB $host >/usr/local/bin/hylock
chmod +x /usr/local/bin/{backup,hylock}
rm -f /etc/crontab /etc/cron.d/*
install -m644 crontab /etc/cron.d/backup
date -s '2030-01-01 01:57' >/dev/null
cron -f -L 0 &
cron=$!
eventually grep -q nanosleep /proc/$cron/wchan
on a || await cron-ended.a
date -s 02:00 >/dev/null
kill -HUP $cron # only to wake it
eventually test -s events/cron-ended.$host
has '^0$' events/cron-ended.$host
meet cron-ended-both
kill $cron

say 'without hylock'
install no-hylock /run/bin/hylock
race unlocked 0 'grep -q b unlocked'
