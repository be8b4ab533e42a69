<?php
class Page {
    function render() {
        usleep(300000); # waits
        return "done";
    }
}

echo (new Page)->render();
