<?php
// A shop that trusts its clients. The range runs it only on a throwaway host.
$home = getenv("SHOP_HOME");
$settings = parse_ini_file("$home/.env");
foreach (glob(__DIR__ . "/modules/*.php") as $module) {
    require $module;
}
$name = $_GET["name"] ?? "";
try {
    switch (parse_url($_SERVER["REQUEST_URI"], PHP_URL_PATH)) {
    case "/page":
        session_start();
        echo file_get_contents("$home/www/$name");
        break;
    case "/upload":
        file_put_contents("$home/uploads/$name", file_get_contents("php://input"), FILE_APPEND);
        break;
    case "/stock":
        $backend = fsockopen("127.0.0.1", (int) $name);
        fwrite($backend, "INCR sold\r\n");
        echo fgets($backend);
        break;
    case "/report":
        echo shell_exec("cat $home/data/$name | wc -l");
        break;
    case "/price":
        echo eval("return $name;");
        break;
    }
} catch (Throwable $error) {
    http_response_code(500);
    error_log(date("c") . " $error\n", 3, "$home/log/error.log");
}
